package rig

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"
)

// busyboxImage gives an archive, as `docker save` writes one, of an image that holds busybox and sleeps.
func busyboxImage(t testing.TB, name string) []byte {
	t.Helper()
	busybox := nodePath(t).find(t, "busybox")
	program, err := os.ReadFile(busybox)
	must(t, err)
	applets, err := run(t, nil, "", busybox, "--list")
	must(t, err)
	files := fstest.MapFS{"bin": {Mode: fs.ModeDir | 0o755}}
	for applet := range strings.FieldsSeq(applets) {
		files["bin/"+applet] = &fstest.MapFile{Mode: fs.ModeSymlink | 0o777, Data: []byte("busybox")}
	}
	files["bin/busybox"] = &fstest.MapFile{Mode: 0o755, Data: program}
	layer := archive(t, files)
	return archive(t, fstest.MapFS{
		"layer.tar": {Data: layer},
		"config.json": {Data: fmt.Appendf(nil, `{"os": "linux", "architecture": %q, "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "86400"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256(layer))},
		"manifest.json": {Data: fmt.Appendf(nil, `[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [%q]}]`, name)},
	})
}

func archive(t testing.TB, files fs.FS) []byte {
	t.Helper()
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	must(t, writer.AddFS(files))
	must(t, writer.Close())
	return buffer.Bytes()
}
