interlock_module(runtime USES algorithms compute formats protocol prove report trace transport lower
                 LINKS nlohmann_json::nlohmann_json)
