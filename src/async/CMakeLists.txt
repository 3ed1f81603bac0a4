cubby_folder(SOURCES alarm.cpp asio.cpp bridge.cpp condition.cpp stream.cpp task.cpp tcp.cpp together.cpp workers.cpp
             USES base
             PUBLIC Boost::headers Threads::Threads)
target_compile_definitions(cubby_async PUBLIC BOOST_ASIO_SEPARATE_COMPILATION BOOST_ASIO_NO_DEPRECATED)
# g++ takes Asio's recycled coroutine frames for a mismatched new and delete.
target_compile_options(cubby_async PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-mismatched-new-delete>)
