# Builds libsealmq.a with cargo, and installs it with its header and its CMake and pkg-config files.
# With add_subdirectory, it gives the same target as find_package: sealmq::sealmq.
cmake_minimum_required(VERSION 3.20)
file(STRINGS Cargo.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(sealmq VERSION ${version} LANGUAGES NONE)

set(SEALMQ_SUITES "" CACHE STRING "Suites beside Ascon: aegis, aes-gcm, chacha20-poly1305, salsa20-blake2b")
set(SEALMQ_RUST_TARGET "" CACHE STRING "Such as thumbv7em-none-eabihf; empty for this machine")
set(SEALMQ_CARGO_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
find_program(SEALMQ_CARGO cargo)
if(NOT SEALMQ_CARGO)
    message(FATAL_ERROR "cargo was not found\nhint: install Rust 1.94 or later")
endif()

set(library "${SEALMQ_CARGO_DIR}/${SEALMQ_RUST_TARGET}/release/libsealmq.a")
string(REPLACE ";" "," suites "${SEALMQ_SUITES}")
if(SEALMQ_RUST_TARGET)
    set(target "--target=${SEALMQ_RUST_TARGET}")
endif()
# Cargo reads .cargo/config.toml only when it is run from this folder.
add_custom_target(sealmq_cargo ALL
    COMMAND "${SEALMQ_CARGO}" build --quiet --locked --release "--features=${suites}" ${target}
        --target-dir "${SEALMQ_CARGO_DIR}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
    BYPRODUCTS "${library}"
    VERBATIM)

add_library(sealmq::sealmq STATIC IMPORTED GLOBAL)
add_dependencies(sealmq::sealmq sealmq_cargo)
set_target_properties(sealmq::sealmq PROPERTIES
    IMPORTED_LOCATION "${library}"
    INTERFACE_INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/include")

include(CMakePackageConfigHelpers)
write_basic_package_version_file(sealmq-config-version.cmake
    COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)
configure_file(cmake/sealmq.pc.in sealmq.pc @ONLY)
install(FILES "${library}" DESTINATION lib)
install(FILES include/sealmq.h DESTINATION include)
install(FILES "${PROJECT_BINARY_DIR}/sealmq.pc" DESTINATION lib/pkgconfig)
install(FILES cmake/sealmq-config.cmake "${PROJECT_BINARY_DIR}/sealmq-config-version.cmake"
    DESTINATION lib/cmake/sealmq)
