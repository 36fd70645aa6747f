# The head signs the tickets that traind-web reads.
$(LIB_DAEMON): $(call objects,daemon/web/ticket.c)
