cubby_folder(SOURCES durable.cpp error.cpp fd.cpp fmt_runtime.cpp fs.cpp home.cpp host.cpp inet.cpp log.cpp
                     memory_file.cpp process.cpp random.cpp socket.cpp text.cpp units.cpp version.cpp walk.cpp)
set_property(SOURCE version.cpp PROPERTY COMPILE_DEFINITIONS CUBBY_VERSION="${PROJECT_VERSION}")
file(RELATIVE_PATH libexec "/${CMAKE_INSTALL_BINDIR}" "/${CMAKE_INSTALL_LIBEXECDIR}/cubby")
set_property(SOURCE process.cpp PROPERTY COMPILE_DEFINITIONS CUBBY_LIBEXEC_FROM_BIN="${libexec}")
