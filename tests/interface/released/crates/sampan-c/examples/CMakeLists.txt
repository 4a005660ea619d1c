# Builds each example against the installed library, once shared and once static:
#     cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(sampan_examples C CXX)
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 11)

find_package(sampan 0.1 REQUIRED)

foreach(source count_writes.c record_command.c profile_self.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE sampan::sampan)
  add_executable(${name}_static ${source})
  target_link_libraries(${name}_static PRIVATE sampan::static)
endforeach()
