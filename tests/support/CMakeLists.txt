interlock_test(support USES support)
