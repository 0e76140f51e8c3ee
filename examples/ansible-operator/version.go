package main

import (
	"cmp"
	"runtime/debug"
)

// givenVersion is set by the Dockerfile. Go itself knows the version only in a git clone, or from go install.
var givenVersion string

func buildInfo() (version, commit string) {
	version, commit = "unknown", "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		version = info.Main.Version
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				commit = setting.Value
			}
		}
	}
	return cmp.Or(givenVersion, version), commit
}
