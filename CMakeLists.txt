cmake_minimum_required(VERSION 3.25)
project(cubby VERSION 0.1.0 DESCRIPTION "Sandbox runtime for AI agents" LANGUAGES CXX)

option(CUBBY_TESTS "Build the unit tests" OFF)
option(CUBBY_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
option(CUBBY_WERROR "Treat warnings as errors" OFF)
set(CUBBY_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")
set(CUBBY_GUEST "" CACHE FILEPATH "A static cubby-guest for a sanitized build, which cannot link its own")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)

find_package(Boost 1.81 REQUIRED CONFIG)
find_package(CLI11 REQUIRED)
find_package(CURL 7.85 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(pugixml REQUIRED)
find_package(spdlog REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(Threads REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(git2 REQUIRED IMPORTED_TARGET libgit2)
pkg_check_modules(nftnl REQUIRED IMPORTED_TARGET libmnl libnftnl)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(yaml REQUIRED IMPORTED_TARGET yaml-0.1)

# Static, so the libraries of its filters are ours to name. Only parts of it that are dropped use nettle, but the
# linker asks for it where libcurl loads it.
find_library(LIBARCHIVE_STATIC libarchive.a REQUIRED)
add_library(static_archive STATIC IMPORTED)
set_target_properties(static_archive PROPERTIES IMPORTED_LOCATION ${LIBARCHIVE_STATIC}
                                                INTERFACE_LINK_LIBRARIES "z;lz4;lzma;bz2;zstd;nettle")

# Lowest first. A folder may use only folders in earlier rows.
cubby_rows(
  "base"
  "tree async document"
  "wire http crypto"
  "fetch store guest isolate cli"
  "replay bucket"
  "image gateway mock"
  "isolation snapshot"
  "sandbox"
  "build blueprint"
  "engine"
  "fleet"
  "api"
  "daemon")

add_subdirectory(bench)
if(CUBBY_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
endif()
if(CUBBY_FUZZ OR CUBBY_TESTS)
  add_subdirectory(tests/fuzz)
endif()
include(cmake/Package.cmake)
