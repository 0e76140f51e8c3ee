//go:build !linux

package controlplane

import "syscall"

// processAttributes keep a terminal's Ctrl-C from a program, which is needed for cleaning up.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
