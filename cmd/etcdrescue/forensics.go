package main

import "github.com/urfave/cli/v2"

// forensicCommands read a cluster as kubectl would.
func forensicCommands() []*cli.Command { return nil }

func forensicSnapshotCommands() []*cli.Command { return nil }
