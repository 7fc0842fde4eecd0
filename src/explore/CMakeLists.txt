interlock_module(explore INTERNAL USES protocol)
