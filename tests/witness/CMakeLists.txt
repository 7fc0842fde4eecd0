interlock_test(witness USES algorithms formats report)
