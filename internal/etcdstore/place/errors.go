package place

import (
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"

	"github.com/minio/minio-go/v7"
)

// Why a bucket cannot be used.
var (
	ErrNoBucket       = errors.New("there is no such bucket")
	ErrWrongRegion    = errors.New("the bucket is in another region")
	ErrNoCredentials  = errors.New("no credentials for S3 were found")
	ErrBadCredentials = errors.New("the server does not accept the credentials")
	ErrDenied         = errors.New("the credentials do not allow this")
	ErrArchived       = errors.New("the object is in an archive storage class")
)

// explain puts a server's answer in this package's terms. It never passes on the server's own text, which may quote a key.
func explain(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = fmt.Errorf("the S3 server does not answer: %w", failure.Err)
	}
	if answer, ok := errors.AsType[minio.ErrorResponse](err); ok {
		err = meaningOf(answer)
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

func meaningOf(answer minio.ErrorResponse) error {
	switch answer.Code {
	case "NoSuchBucket":
		return ErrNoBucket
	case "NoSuchKey":
		return fs.ErrNotExist
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken":
		return fmt.Errorf("%w (%s)", ErrBadCredentials, answer.Code)
	case "InvalidObjectState":
		return ErrArchived
	case "PreconditionFailed":
		return fs.ErrExist
	case "AuthorizationHeaderMalformed", "PermanentRedirect", "InvalidRegion", "IllegalLocationConstraintException":
		if answer.Region == "" {
			return ErrWrongRegion
		}
		return fmt.Errorf("%w, %s", ErrWrongRegion, answer.Region)
	}
	switch {
	case answer.StatusCode == http.StatusMovedPermanently:
		return ErrWrongRegion
	case answer.Code == "AccessDenied":
		return ErrDenied
	}
	return fmt.Errorf("the S3 server answers %d (%s)", answer.StatusCode, answer.Code)
}
