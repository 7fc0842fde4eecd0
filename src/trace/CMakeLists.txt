interlock_module(trace USES support LINKS nlohmann_json::nlohmann_json)
