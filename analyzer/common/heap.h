#ifndef COMMON_HEAP_H
#define COMMON_HEAP_H

/* Asks for huge pages for whatever the heap grows by. Call it as a large model is built: each pass
 * over the ranks would else miss the TLB at every step. Where it is refused, nothing changes. */
void prefer_huge_pages(void);

#endif
