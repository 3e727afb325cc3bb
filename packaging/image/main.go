// Command image writes shmgc's container image as an OCI layout, from programs that
// are built already. It is a module of its own, so that shmgc does not depend on its library.
package main

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

var (
	imageName = flag.String("name", "", "the image's name, as REGISTRY/shmgc:TAG")
	version   = flag.String("version", "", "shmgc's version")
	date      = flag.Int64("date", 0, "the time of everything in it, in seconds since 1970")
	bin       = flag.String("bin", "", "the directory that has ARCH/shmgc")
	out       = flag.String("out", "", "the directory to write")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := write(); err != nil {
		log.Fatal("make the image: ", err)
	}
}

func write() error {
	tag, err := name.NewTag(*imageName)
	if err != nil {
		return fmt.Errorf("IMAGE=%s: %w; write REGISTRY/shmgc:TAG", *imageName, err)
	}
	// Runtimes look an image up by its full name, and spell the default registry so.
	fullName := strings.Replace(tag.Name(), name.DefaultRegistry+"/", "docker.io/", 1)

	var index v1.ImageIndex = empty.Index
	images := map[string]v1.Image{}
	for _, arch := range []string{"amd64", "arm64"} {
		if images[arch], err = imageFor(arch); err != nil {
			return err
		}
		platform := &v1.Platform{OS: "linux", Architecture: arch}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: images[arch], Descriptor: v1.Descriptor{Platform: platform}})
	}
	dir, err := layout.Write(*out, empty.Index)
	if err != nil {
		return err
	}
	names := map[string]string{"io.containerd.image.name": fullName, "org.opencontainers.image.ref.name": fullName}
	if err := dir.AppendIndex(index, layout.WithAnnotations(names)); err != nil {
		return err
	}
	if native := images[runtime.GOARCH]; native != nil {
		return writeDockerManifest(native, fullName)
	}
	return nil
}

func imageFor(arch string) (v1.Image, error) {
	created := time.Unix(*date, 0).UTC()
	layer, err := layerWith(filepath.Join(*bin, arch, "shmgc"), created)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, Created: v1.Time{Time: created}, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/shmgc"},
			Env:        []string{"PATH=/"}, // for kubectl exec
			Labels:     map[string]string{"org.opencontainers.image.version": *version},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.Append(base, mutate.Addendum{Layer: layer, History: v1.History{Created: v1.Time{Time: created}}})
}

func layerWith(program string, created time.Time) (v1.Layer, error) {
	content, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := w.WriteHeader(&tar.Header{Name: "shmgc", Mode: 0o755, Size: int64(len(content)), ModTime: created}); err != nil {
		return nil, err
	}
	if _, err := w.Write(content); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}

// writeDockerManifest is for a Docker without containerd's image store, which
// reads only this file, and has one architecture for each name.
func writeDockerManifest(image v1.Image, fullName string) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	blob := func(d v1.Descriptor) string { return path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex) }
	text, err := json.Marshal(tarball.Manifest{{
		Config: blob(manifest.Config), RepoTags: []string{fullName}, Layers: []string{blob(manifest.Layers[0])},
	}})
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(*out, "manifest.json"), text, 0o644)
}
