package main

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"os"
	"slices"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// zeroLeasePage writes a database with no checksum, in which only a page of the lease bucket is damaged.
func zeroLeasePage(ts *testscript.TestScript, _ bool, args []string) {
	t := stateOf(ts).t
	etcd := etcdtest.Start(t, embedded.Options{})
	etcd.Put("/registry/health", []byte("{}"))
	var last []byte
	for range 300 {
		lease, err := etcd.Client.Grant(t.Context(), 3600)
		ts.Check(err)
		last = binary.BigEndian.AppendUint64(nil, uint64(lease.ID))
	}
	data, err := os.ReadFile(etcd.Save())
	ts.Check(err)
	data = data[:len(data)-sha256.Size]
	for page := range slices.Chunk(data, os.Getpagesize()) {
		if bytes.Contains(page, last) {
			clear(page)
		}
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o600))
}
