"""The library function behind each command, except `audit` and `entry`, which have packages."""
