// Command image writes etcdrescue's container image to standard output, as an OCI archive. The same binaries give the same bytes.
//
//	image NAME:TAG LICENCES ARCH=BINARY...
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	_ "crypto/sha256" // for digest
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing/fstest"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
)

// The node's "/" is at /host, as under `kubectl debug node`. What must outlast the pod goes there, and the node's CAs are trusted.
var config = oci.ImageConfig{
	Entrypoint: []string{"etcdrescue"},
	Env: []string{
		"PATH=/bin",
		"ETCDRESCUE_HOST_ROOT=/host",
		"ETCDRESCUE_STATE_DIR=/host/var/lib/etcdrescue",
		"SSL_CERT_DIR=/host/etc/ssl/certs:/host/etc/pki/ca-trust/extracted/pem",
	},
}

var versioned = specs.Versioned{SchemaVersion: 2}

func main() {
	if len(os.Args) < 4 {
		fmt.Fprintln(os.Stderr, "usage: image NAME:TAG LICENCES ARCH=BINARY...")
		os.Exit(2)
	}
	if err := write(os.Stdout, os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func write(to io.Writer, name, licences string, binaries []string) error {
	files := layout{}
	platforms := oci.Index{Versioned: versioned, MediaType: oci.MediaTypeImageIndex}
	for _, argument := range binaries {
		arch, binary, _ := strings.Cut(argument, "=")
		manifest, err := files.addImage(oci.Platform{OS: "linux", Architecture: arch}, binary, licences)
		if err != nil {
			return err
		}
		platforms.Manifests = append(platforms.Manifests, manifest)
	}
	image := files.add(oci.MediaTypeImageIndex, encode(platforms))
	tag := name[strings.LastIndex(name, ":")+1:]
	image.Annotations = map[string]string{"io.containerd.image.name": name, oci.AnnotationRefName: tag}
	top := oci.Index{Versioned: versioned, MediaType: oci.MediaTypeImageIndex, Manifests: []oci.Descriptor{image}}
	files[oci.ImageIndexFile] = &fstest.MapFile{Mode: 0o644, Data: encode(top)}
	files[oci.ImageLayoutFile] = &fstest.MapFile{Mode: 0o644, Data: encode(oci.ImageLayout{Version: oci.ImageLayoutVersion})}
	return writeTar(to, fstest.MapFS(files))
}

// layout holds an archive's files in memory, where they have no time and no owner.
type layout fstest.MapFS

func (l layout) add(mediaType string, blob []byte) oci.Descriptor {
	sum := digest.FromBytes(blob)
	folder := path.Join(oci.ImageBlobsDir, sum.Algorithm().String())
	l[oci.ImageBlobsDir], l[folder] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}, &fstest.MapFile{Mode: fs.ModeDir | 0o755}
	l[path.Join(folder, sum.Encoded())] = &fstest.MapFile{Mode: 0o644, Data: blob}
	return oci.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(blob))}
}

func (l layout) addImage(platform oci.Platform, binary, licences string) (oci.Descriptor, error) {
	program, errProgram := os.ReadFile(binary)
	notices, errNotices := os.ReadFile(licences)
	if err := errors.Join(errProgram, errNotices); err != nil {
		return oci.Descriptor{}, err
	}
	var packed bytes.Buffer
	packer, plain := gzip.NewWriter(&packed), digest.Canonical.Digester()
	err := writeTar(io.MultiWriter(packer, plain.Hash()), fstest.MapFS{
		"bin":            {Mode: fs.ModeDir | 0o755},
		"bin/etcdrescue": {Mode: 0o755, Data: program},
		"LICENSES.txt":   {Mode: 0o644, Data: notices},
		"tmp":            {Mode: fs.ModeDir | fs.ModeSticky | 0o777},
	})
	if err := errors.Join(err, packer.Close()); err != nil {
		return oci.Descriptor{}, err
	}
	image := oci.Image{Platform: platform, Config: config, RootFS: oci.RootFS{Type: "layers", DiffIDs: []digest.Digest{plain.Digest()}}}
	manifest := l.add(oci.MediaTypeImageManifest, encode(oci.Manifest{
		Versioned: versioned, MediaType: oci.MediaTypeImageManifest,
		Config: l.add(oci.MediaTypeImageConfig, encode(image)),
		Layers: []oci.Descriptor{l.add(oci.MediaTypeImageLayerGzip, packed.Bytes())},
	}))
	manifest.Platform = &platform
	return manifest, nil
}

func encode[T oci.Index | oci.Manifest | oci.Image | oci.ImageLayout](value T) []byte {
	data, _ := json.Marshal(value) // none of these types can fail
	return data
}

func writeTar(to io.Writer, files fs.FS) error {
	writer := tar.NewWriter(to)
	return errors.Join(writer.AddFS(files), writer.Close())
}
