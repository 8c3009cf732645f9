# A toolchain file for the Clang inside zig, which the package `ziglang` provides. It builds for other systems, other
# processors and old versions of glibc. ZIG_TARGET says for which, such as aarch64-linux-gnu.2.28.
set(ZIG_TARGET x86_64-windows-gnu CACHE STRING "The target, as zig spells it")
if(NOT ZIG)
    execute_process(COMMAND ${Python_EXECUTABLE} -c "import ziglang; print(ziglang.__path__[0])"
                    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    find_program(ZIG zig PATHS ${folder} NO_DEFAULT_PATH REQUIRED)
endif()
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG ZIG_TARGET)

set(CMAKE_C_COMPILER ${ZIG} cc -target ${ZIG_TARGET})
set(CMAKE_CXX_COMPILER ${ZIG} c++ -target ${ZIG_TARGET})
set(CMAKE_AR ${ZIG} CACHE FILEPATH "")
foreach(language C CXX)
    set(CMAKE_${language}_CREATE_STATIC_LIBRARY "<CMAKE_AR> ar rcs <TARGET> <OBJECTS>")
    # Unless told not to, zig adds debug information, and spends a register on the frame pointer.
    set(CMAKE_${language}_FLAGS_RELEASE_INIT "-g0 -fomit-frame-pointer")
endforeach()
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)  # zig does not pass that option on
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
