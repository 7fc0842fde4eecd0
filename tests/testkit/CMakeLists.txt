interlock_test(testkit USES testkit LINKS pugixml::pugixml NEEDS interlock_command)
