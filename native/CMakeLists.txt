# All of the core but its bindings. It does not depend on Python, so builds for several versions share it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^python/")
add_library(core OBJECT ${sources})
target_include_directories(core PUBLIC . ../src/slabwise/_devices)  # the latter for the kernels' tables
target_compile_options(core PUBLIC -Wall -Wextra -fno-trapping-math -ffp-contract=off
                            PRIVATE -ffunction-sections -fdata-sections $<$<CONFIG:Release>:-fno-stack-protector>)
target_link_libraries(core PUBLIC Threads::Threads PRIVATE codecs)

if(SLABWISE_SANITIZE)
    target_compile_options(core PUBLIC -fsanitize=${SLABWISE_SANITIZE} -fno-sanitize-recover=all
                                       -O1 -g1 -fno-omit-frame-pointer)
    target_compile_definitions(core PUBLIC _GLIBCXX_ASSERTIONS)
    target_link_options(core PUBLIC -fsanitize=${SLABWISE_SANITIZE})
endif()

# Parsing the same standard headers for each file would be much of the build. A compiler cache does better without.
function(precompile target)
    if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
        target_precompile_headers(${target} PRIVATE ${ARGN} <algorithm> <array> <atomic> <cmath> <functional> <list>
                                  <memory> <mutex> <optional> <stdexcept> <string> <unordered_map> <vector>)
    endif()
endfunction()
precompile(core)
