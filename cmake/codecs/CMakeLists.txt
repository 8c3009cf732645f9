# libdeflate, LZ4 and Zstandard, compiled into the module with hidden symbols.
include(fetch.cmake)
fetch_sources()
set(deflate ${deflate_folder}/libdeflate)
set(lz4 ${blosc_folder}/blosc/c-blosc/internal-complibs/lz4-1.10.0)
set(zstd ${zstd_folder}/zstd/lib)

file(GLOB sources ${deflate}/lib/*.c ${deflate}/lib/*/cpu_features.c ${lz4}/lz4.c
                  ${zstd}/common/*.c ${zstd}/compress/*.c ${zstd}/decompress/*.c)
list(FILTER sources EXCLUDE REGEX "/(zstdmt_compress|pool|threading)\\.c$")

# The file is empty for other processors. The C compiler assembles it, so no assembler has to be found.
set(assembly ${zstd}/decompress/huf_decompress_amd64.S)
set_source_files_properties(${assembly} PROPERTIES LANGUAGE C COMPILE_OPTIONS "-xassembler-with-cpp")

add_library(codecs OBJECT ${sources} ${assembly})
target_include_directories(codecs SYSTEM PUBLIC ${deflate} ${lz4} ${zstd})
target_compile_definitions(codecs PUBLIC LZ4LIB_VISIBILITY= ZSTDLIB_VISIBLE= ZSTDERRORLIB_VISIBLE=
                                  PRIVATE ZSTD_TRACE=0 ZSTD_LEGACY_SUPPORT=0)
target_compile_options(codecs PRIVATE -w -ffunction-sections -fdata-sections)
# libdeflate has no setting to hide its symbols, and GCC makes it slower at -O3. GCC's early scheduling, which is off by
# default on x86, makes it 5% faster.
set(of_deflate ${sources})
list(FILTER of_deflate INCLUDE REGEX "/libdeflate/lib/")
set_property(SOURCE ${of_deflate} PROPERTY COMPILE_OPTIONS "-Dvisibility(kind)=visibility(\"hidden\")"
                                                           $<$<CONFIG:Release>:-O2>
                                                           "$<$<C_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
# The loop by which LZ4 repeats a byte runs at half speed if it happens to cross a cache line.
set_property(SOURCE ${lz4}/lz4.c PROPERTY COMPILE_OPTIONS $<$<C_COMPILER_ID:GNU>:-falign-loops=32>)
# Zstandard's inner loop is short of registers, and Clang's unrolling takes more.
set_property(SOURCE ${zstd}/decompress/zstd_decompress_block.c PROPERTY COMPILE_OPTIONS
                                                               $<$<C_COMPILER_ID:Clang,AppleClang>:-fno-unroll-loops>)

if(SLABWISE_SANITIZE)
    # They are not instrumented, and their speed does not matter.
    target_compile_definitions(codecs PRIVATE ZSTD_NO_INLINE DYNAMIC_BMI2=0)
    target_compile_options(codecs PRIVATE -Og)
endif()
