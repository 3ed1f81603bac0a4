find_package(GTest REQUIRED)
find_library(RAPIDCHECK rapidcheck REQUIRED)

add_executable(cubby-unit-tests
               api/routes_test.cpp async/stream_test.cpp base/files_test.cpp base/text_test.cpp
               blueprint/read_test.cpp mock/schema_test.cpp mock/stateful_test.cpp cli/env_file_test.cpp cli/git_test.cpp
               build/dockerfile_test.cpp http/multipart_test.cpp image/names_test.cpp
               cli/graph_test.cpp cli/presets_test.cpp crypto/sealer_test.cpp gateway/reach_test.cpp
               gateway/rule_test.cpp gateway/traffic_test.cpp
               sandbox/thinning_test.cpp snapshot/export_test.cpp store/objects_test.cpp
               daemon/config_test.cpp guest/account_test.cpp guest/logical_clock_test.cpp
               http/request_test.cpp image/host_etc_test.cpp guest/survey_test.cpp
               isolation/host_test.cpp isolation/memory_test.cpp
               sandbox/disk_watchdog_test.cpp sandbox/guest_link_test.cpp sandbox/settings_test.cpp
               bucket/format_test.cpp store/catalog_test.cpp store/novelty_test.cpp fleet/pace_test.cpp
               store/output_log_test.cpp tree/extract_test.cpp tree/ignore_test.cpp wire/framing_test.cpp)
target_include_directories(cubby-unit-tests PRIVATE .)
target_link_libraries(cubby-unit-tests PRIVATE cubby_daemon cubby_cli cubby_guest GTest::gmock_main ${RAPIDCHECK})
# Optimizing tests would double their compile time, and they run in a second.
target_compile_options(cubby-unit-tests PRIVATE -O0)
add_test(NAME unit COMMAND cubby-unit-tests)
