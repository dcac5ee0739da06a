#pragma once

#include "nmtbpf/output/http.h"

/* Returns a non-blocking socket that listens, and completes `address` with its port. */
int address_listen(union http_address *address, struct error *err);
struct http_url address_url(const union http_address *address);
