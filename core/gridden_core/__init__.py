"""What two or more parts of gridden share."""

VERSION = "0.2.0"
