interlock_test(transport USES transport)
