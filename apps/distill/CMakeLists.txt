cmake_minimum_required(VERSION 3.22)
project(distill LANGUAGES CXX)

if(NOT TARGET fp8train::fp8train)
  find_package(fp8train REQUIRED)
endif()

add_executable(distill main.cpp)
target_link_libraries(distill PRIVATE fp8train::fp8train)
