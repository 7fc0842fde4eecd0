interlock_test(formats USES algorithms formats report LINKS nlohmann_json::nlohmann_json NEEDS interlock_command)
