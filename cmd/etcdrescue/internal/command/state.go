package command

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
)

func (g *globalOptions) state() (backup.State, error) {
	if g.stateDir == "" {
		dir, err := defaultStateDir()
		return backup.State{Dir: dir, Disk: durable.OS{}}, err
	}
	dir, err := filepath.Abs(g.stateDir)
	return backup.State{Dir: dir, Disk: durable.OS{}}, err
}

// stateForChange is the state folder with the keys that seal what is stored there, and that open it.
func (g *globalOptions) stateForChange(keep time.Duration) (backup.State, error) {
	state, err := g.state()
	if err != nil {
		return state, err
	}
	state.Keep = keep
	if state.Recipients, err = g.recipients(); err != nil {
		return state, err
	}
	options, err := g.unpackOptions()
	state.Identities = options.Identities
	return state, err
}

func defaultStateDir() (string, error) {
	if os.Geteuid() == 0 {
		return "/var/lib/etcdrescue", nil
	}
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "etcdrescue"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", exit.WithHint(fmt.Errorf("finding the state folder: %w", err), "give --state-dir")
	}
	return filepath.Join(home, ".local", "state", "etcdrescue"), nil
}

func (g *globalOptions) readAuditLog() (*audit.Log, error) {
	state, err := g.state()
	if err != nil {
		return nil, err
	}
	return audit.Read(state.Dir)
}
