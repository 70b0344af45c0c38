"""Test rows that stay with the clients: what each site reports, and how the server adds the reports up."""
