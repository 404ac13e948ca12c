/* Every kernel, for the instruction set that the including file has chosen. */
#include "vectors.h"

#include "turn.h"
#include "norm.h"
#include "product.h"
#include "attention.h"
#include "attention_backward.h"

const Kernels KERNELS = {NAME, LANES, turn, norm, norm_backward, attend, attend_backward};
