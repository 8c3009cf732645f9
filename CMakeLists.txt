cmake_minimum_required(VERSION 3.20...3.31)
project(slabwise LANGUAGES C CXX)

if(MSVC)
    message(FATAL_ERROR "slabwise needs GCC or Clang. On Windows, `pip install` brings its own: see cmake/zig.cmake.")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(SLABWISE_SANITIZE "" CACHE STRING "Sanitizers for the core, as -fsanitize takes them. See scripts/sanitize.")

add_subdirectory(cmake/codecs)
add_subdirectory(native)

file(GLOB bindings CONFIGURE_DEPENDS native/python/*.cpp)
if(SKBUILD_SABI_COMPONENT)
    set(abi STABLE_ABI)
endif()
nanobind_add_module(_native ${abi} FREE_THREADED NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
target_link_libraries(_native PRIVATE core codecs)
if(TARGET nanobind-static-abi3)
    # nanobind 3.1 relies on Python.h for this header, which the limited API leaves out.
    target_compile_options(nanobind-static-abi3 PUBLIC "SHELL:-include cstdio")
endif()
precompile(_native <nanobind/nanobind.h>)

install(TARGETS _native LIBRARY DESTINATION slabwise)
