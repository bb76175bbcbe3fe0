// yyjson's source comes from its Python package, and is compiled into the report's module.
#include <yyjson.c>  // NOLINT(bugprone-suspicious-include)
