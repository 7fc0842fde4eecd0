interlock_test(kernel USES kernel LINKS GTest::gmock)
