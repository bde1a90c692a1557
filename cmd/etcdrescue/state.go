package main

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
)

func stateDirFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "state-dir", EnvVars: []string{"ETCDRESCUE_STATE_DIR"}, Usage: "keep backups and the audit log in `FOLDER`",
		DefaultText: "/var/lib/etcdrescue for root, else $XDG_STATE_HOME/etcdrescue",
	}
}

func (s *session) state() (backup.State, error) {
	dir, err := s.stateDir()
	return backup.State{Dir: dir, Disk: durable.OS{}}, err
}

func (s *session) stateDir() (string, error) {
	if dir := s.String("state-dir"); dir != "" {
		return filepath.Abs(dir)
	}
	if os.Geteuid() == 0 {
		return "/var/lib/etcdrescue", nil
	}
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "etcdrescue"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", withHint(fmt.Errorf("finding the state folder: %w", err), "give --state-dir")
	}
	return filepath.Join(home, ".local", "state", "etcdrescue"), nil
}

func (s *session) readAuditLog() (*audit.Log, error) {
	dir, err := s.stateDir()
	if err != nil {
		return nil, err
	}
	return audit.Read(dir)
}
