cmake_minimum_required(VERSION 3.18...3.31)
project(slabwise LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_include_directories(_native PRIVATE native)
target_compile_options(_native PRIVATE -Wall -Wextra -fno-trapping-math -ffp-contract=off)
target_link_libraries(_native PRIVATE Threads::Threads)

set(SLABWISE_SANITIZE "" CACHE STRING "Sanitizers for the core, as -fsanitize takes them. See scripts/sanitize.")
if(SLABWISE_SANITIZE)
    target_compile_options(_native PRIVATE -fsanitize=${SLABWISE_SANITIZE} -fno-sanitize-recover=all
                                           -O1 -g1 -fno-omit-frame-pointer)
    target_compile_definitions(_native PRIVATE _GLIBCXX_ASSERTIONS)
    target_link_options(_native PRIVATE -fsanitize=${SLABWISE_SANITIZE})
endif()

install(TARGETS _native LIBRARY DESTINATION slabwise)
