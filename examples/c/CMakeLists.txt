cmake_minimum_required(VERSION 3.20)
project(bedside C)

find_package(sealmq 0.1 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(mosquitto REQUIRED IMPORTED_TARGET libmosquitto)

add_executable(bedside bedside.c)
target_link_libraries(bedside sealmq::sealmq PkgConfig::mosquitto)
