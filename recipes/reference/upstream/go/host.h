/* What the C++ half of txe-info tells the Go half. */
#ifndef HOST_H
#define HOST_H

#ifdef __cplusplus
extern "C" {
#endif

/* Empty if the program has no blobs folder near it. */
const char *host_blobs_folder(void);

const char *host_compiler(void);

#ifdef __cplusplus
}
#endif

#endif
