package realkafka

import (
	"os/exec"
	"syscall"
)

// DieWithParent keeps a server from outliving a test binary that dies.
func DieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
