name: booked
lease: {start: "2099-01-02 09:00+00:00", for: 8h}
machines:
  host: {provider: pool}
