#include "textflag.h"

// The kernel passes the siginfo in R1. si_code is its third int.
TEXT ·filter(SB), NOSPLIT|NOFRAME, $0-0
	MOVW 8(R1), R9
	CMP  $0, R9
	BLE  forged
	MOVD ·goHandler(SB), R9
	JMP  (R9)

forged:
	RET

TEXT ·filterAddress(SB), NOSPLIT, $0-8
	MOVD $·filter(SB), R0
	MOVD R0, ret+0(FP)
	RET
