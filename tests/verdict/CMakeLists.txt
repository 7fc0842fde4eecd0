interlock_test(verdict USES report LINKS GTest::gmock nlohmann_json::nlohmann_json)
