# cubby-isolate is built only where scripts/install-runtimes has unpacked V8. It runs among that V8's own libraries.
set(v8 "${PROJECT_SOURCE_DIR}/build/runtimes/v8")
file(GLOB libnode CONFIGURE_DEPENDS "${v8}/lib/libnode.so.*")
if(NOT libnode OR CUBBY_FUZZ)
  add_custom_target(cubby-isolate)
  return()
endif()
if(CUBBY_GUEST)
  get_filename_component(unsanitized "${CUBBY_GUEST}" DIRECTORY)
  add_custom_target(cubby-isolate ALL COMMAND ${CMAKE_COMMAND} -E copy_if_different "${unsanitized}/cubby-isolate"
                                              "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  return()
endif()

set(BUILTINS "")
foreach(name abort commands console core crypto encoding fetch fs modules path process typescript url wasi)
  set(file "${CMAKE_CURRENT_SOURCE_DIR}/js/${name}.js")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" text)
  string(APPEND BUILTINS "  if (name == \"${name}\") return R\"embedded(${text})embedded\";\n")
endforeach()
configure_file(builtins.cpp.in builtins.cpp @ONLY)

cubby_folder(SOURCES binding.cpp command.cpp confinement.cpp fetcher.cpp files.cpp memory.cpp modules.cpp runtime.cpp web.cpp
                     "${CMAKE_CURRENT_BINARY_DIR}/builtins.cpp"
             USES base wire)
target_include_directories(cubby_isolate SYSTEM PUBLIC "${v8}/include")
find_library(LIBSECCOMP_STATIC libseccomp.a REQUIRED)
file(GLOB libada "${v8}/lib/libada-url*")
target_link_libraries(cubby_isolate PRIVATE ${LIBSECCOMP_STATIC} ${libnode} ${libada} CURL::libcurl OpenSSL::Crypto)

add_executable(cubby-isolate main.cpp)
target_link_libraries(cubby-isolate PRIVATE cubby_isolate)
# Those libraries need a later C library than this system's, and get it when the program runs.
target_link_options(cubby-isolate PRIVATE LINKER:--allow-shlib-undefined)
set_target_properties(cubby-isolate PROPERTIES SKIP_BUILD_RPATH ON)
install(TARGETS cubby-isolate DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/cubby)
# For dpkg-shlibdeps, which must find these two, and must not take V8's C library for the system's.
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/unpackaged")
foreach(library ${libnode} ${libada})
  get_filename_component(name "${library}" NAME)
  file(CREATE_LINK "${library}" "${PROJECT_BINARY_DIR}/unpackaged/${name}" SYMBOLIC)
endforeach()
