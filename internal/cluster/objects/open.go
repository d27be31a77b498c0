// Package objects keeps streams in an S3-compatible store.
//
// Every request must make progress, so a store that is slow or absent gives [ErrUnavailable], and never a hang.
package objects

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"github.com/mitten/mitten/internal/display/hint"
)

// A Store is one prefix of a bucket. It is safe for concurrent use.
type Store struct {
	// Timeout is how long the store may take to answer, or to move the next 64 KiB. Set it before the first use.
	Timeout time.Duration

	client         *minio.Core
	bucket, prefix string
	// name has no credentials.
	name string
}

const forms = "write it as https://KEY:SECRET@HOST/BUCKET/PREFIX or s3://BUCKET/PREFIX, with any / or @ in the secret percent-encoded"

// Open reads the URL of cluster.objects, and sends no request. Its errors quote no part of the URL.
func Open(address string) (*Store, error) {
	s, err := open(address)
	if err != nil {
		return nil, fmt.Errorf("cluster.objects: %w", err)
	}
	return s, nil
}

func open(address string) (*Store, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") {
		return nil, hint.With(errors.New("it is no valid URL"), forms)
	}
	query := u.Query()
	region := cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	if delete(query, "region"); len(query) > 0 {
		return nil, errors.New("its query may hold only region")
	}
	endpoint, place := u, u.Path
	if u.Scheme == "s3" {
		place = u.Host + u.Path
		if endpoint, err = url.Parse(cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), "https://s3.amazonaws.com")); err != nil {
			return nil, errors.New("AWS_ENDPOINT_URL is no valid URL")
		}
	}
	if endpoint.Scheme != "https" && endpoint.Scheme != "http" {
		return nil, hint.With(errors.New("its scheme must be https, http or s3"), forms)
	}
	bucket, prefix, _ := strings.Cut(strings.Trim(place, "/"), "/")
	if s3utils.CheckValidBucketName(bucket) != nil || len(prefix) > 512 || s3utils.CheckValidObjectNamePrefix(prefix) != nil {
		return nil, hint.With(errors.New("it needs a valid bucket's name, and a prefix of at most 512 bytes"), forms)
	}
	keys, err := keysOf(u.User)
	if err != nil {
		return nil, err
	}
	client, err := minio.NewCore(endpoint.Host, &minio.Options{Creds: keys, Secure: endpoint.Scheme == "https", Region: region, MaxRetries: 3})
	if err != nil {
		return nil, hint.With(errors.New("its host is not valid"), forms)
	}
	return &Store{Timeout: 20 * time.Second, client: client, bucket: bucket, prefix: prefix, name: endpoint.Host + "/" + bucket}, nil
}

// keysOf uses no chain of providers, whose last would ask the cloud's metadata address.
func keysOf(user *url.Userinfo) (*credentials.Credentials, error) {
	key, secret, token := os.Getenv("AWS_ACCESS_KEY_ID"), os.Getenv("AWS_SECRET_ACCESS_KEY"), os.Getenv("AWS_SESSION_TOKEN")
	if user != nil {
		key, token = user.Username(), ""
		secret, _ = user.Password()
	}
	if key == "" || secret == "" {
		return nil, hint.With(errors.New("it has no key and secret"), "put KEY:SECRET@ before the host, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	return credentials.NewStaticV4(key, secret, token), nil
}
