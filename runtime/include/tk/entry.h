/* The types of the C entry points, for callers in C and through foreign function interfaces. */
#pragma once

/* NOLINTBEGIN(modernize-use-using): this is C. */
#include <stddef.h>
#include <stdint.h>

/* Visible from a shared library. */
#define TK_EXPORT __attribute__((visibility("default")))

enum tk_kind {
  TK_DEFAULT = 0, /* A scalar that takes its default. */
  TK_TENSOR = 1,
  TK_INTEGER = 2, /* A bool too. A u64 gives its bits. */
  TK_REAL = 3,
};

typedef struct tk_argument {
  int32_t kind; /* A tk_kind. It says which of the other fields count. */
  int32_t rank;
  const char *type; /* Of a tensor's elements, as the language spells it: "bf16". */
  void *data; /* For an `across` tensor, an array of each rank's address; the rest is of a slice. */
  const int64_t *shape;
  const int64_t *strides; /* In elements; null for row-major. */
  int64_t integer;
  double real;
} tk_argument;

/* The ranks that run kernels together, as one of them sees it. */
typedef struct tk_group {
  int32_t rank, ranks;
  /* For each rank, where this one reaches `memory_bytes` on it, aligned to 256. The first 4096 must
   * be zeros on all ranks before any makes its first call. */
  void *const *memory;
  size_t memory_bytes;
  uint32_t *failure;      /* A word of pinned host memory, zero at first, for kernels to set. */
  double timeout_seconds; /* How long to wait for a peer; 0 for ten minutes. */
} tk_group;

/* All zeros are the defaults. */
typedef struct tk_options {
  void *stream;    /* A cudaStream_t. */
  void *workspace; /* Aligned to 256 bytes; null to use the launchers' memory pool. */
  size_t workspace_bytes;
  int32_t pinned; /* Whether to use `choice`, and not the one with the best estimate. */
  int32_t choice;
  int32_t plan_only;     /* Whether to fill the report and launch nothing. */
  const tk_group *group; /* Read only by kernels that were compiled for several ranks. */
} tk_options;

typedef struct tk_report {
  int32_t choice;
  int32_t general;       /* Whether the tensors' layout called for the general kernel. */
  const char *constants; /* Of the choice: "BM=128 BN=256". */
  size_t workspace_bytes;
  double estimate_us; /* 0 if there is none. */
  char message[512];  /* Empty on success. */
} tk_report;
/* NOLINTEND(modernize-use-using) */
