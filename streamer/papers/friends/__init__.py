"""The method of "Exploiting User Friendship Networks for User Identification across Social Networks"."""
