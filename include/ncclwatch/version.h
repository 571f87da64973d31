#ifndef NCCLWATCH_VERSION_H
#define NCCLWATCH_VERSION_H

#define NW_VERSION "0.1.0"

#endif
