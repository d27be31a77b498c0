#include "textflag.h"

// The kernel passes the siginfo in SI. si_code is its third int.
TEXT ·filter(SB), NOSPLIT|NOFRAME, $0-0
	CMPL 8(SI), $0
	JLE  forged
	MOVQ ·goHandler(SB), AX
	JMP  AX

forged:
	RET

TEXT ·filterAddress(SB), NOSPLIT, $0-8
	MOVQ $·filter(SB), AX
	MOVQ AX, ret+0(FP)
	RET
