# A program that calls a kernel. From the root of the checkout, after ./dev build:
#
#   cmake -S samples/cpp -B build/sample -DCMAKE_PREFIX_PATH="$PWD/build"
#   cmake --build build/sample
#   build/sample/linear                                  # on a GPU
#   LD_PRELOAD=build/lib/libtksim.so build/sample/linear # without one
cmake_minimum_required(VERSION 3.22)
project(linear LANGUAGES CXX)

find_package(tkc REQUIRED)

add_executable(linear main.cpp)
tkc_add_kernels(linear SOURCES linear.tk ARCHS sm_80 sm_90a)
