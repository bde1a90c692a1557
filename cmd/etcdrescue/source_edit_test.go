package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

func TestAnEncryptedEditOutlastsACompaction(t *testing.T) {
	const key, fixture = "/registry/secrets/shop/db-password", fixtures + "/encrypted-1.34"
	etcd := etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, fixture+".db.gz")})
	before, dir := etcd.Dump()[key], t.TempDir()
	pipe := filepath.Join(dir, "editor")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	// The editor waits at the pipe until history has been compacted.
	go func() {
		waiting, err := os.OpenFile(pipe, os.O_WRONLY, 0)
		if err != nil {
			return
		}
		defer func() { _ = waiting.Close() }()
		if put, err := etcd.Client.Put(t.Context(), "/other", ""); err != nil {
			t.Error(err)
		} else if _, err := etcd.Client.Compact(t.Context(), put.Header.Revision); err != nil {
			t.Error(err)
		}
	}()
	cmd := lookAt(t, etcd.Endpoint, fmt.Sprintf("edit %s --yes --reason test --settle 0s --state-dir %s/state --encryption-config %s.encryption.json", key, dir, fixture))
	cmd.Env = append(os.Environ(), "KUBE_EDITOR=cat "+pipe+"; echo 'immutable: true' >>")
	output, err := cmd.CombinedOutput()
	if after := etcd.Dump()[key]; err != nil || after == before || !strings.HasPrefix(after, "k8s:enc:") {
		t.Fatalf("%v, and the value starts %.20q:\n%s", err, after, output)
	}
}
