interlock_module(formats USES kernel)
target_link_libraries(interlock_formats PRIVATE nlohmann_json::nlohmann_json pugixml::pugixml)
