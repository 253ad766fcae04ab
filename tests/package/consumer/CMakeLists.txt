# A user's project, which knows only the installed package.
cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 11)  # The package must raise it to what its headers need.
find_package(switchml 0.1 REQUIRED)
add_executable(consumer ../../../examples/hello.cc)
target_link_libraries(consumer PRIVATE switchml::switchml)
