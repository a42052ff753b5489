cmake_minimum_required(VERSION 3.16)
project(empty_plugin C)
add_library(empty MODULE empty.c)
set_target_properties(empty PROPERTIES PREFIX "" SUFFIX .plugin)
